"""Reading and writing the files that people bring: photographs and spreadsheets."""
