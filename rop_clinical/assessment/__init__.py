"""From what each photograph shows to the grades of each eye, and from those to the priority of the exam."""
