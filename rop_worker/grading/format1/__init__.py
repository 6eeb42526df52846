"""All that is needed to grade with a bundle of format 1, which the first release wrote.

`conversion` reads its card, `network` runs its weights, and `heads` turns the results into logits and structures.
`added_grades` applies those of its label heads that can only make a finding worse.
"""
