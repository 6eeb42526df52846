"""The programme's figures, counted from the rows in `ledger/counted.py`. docs/programme.md defines each."""
