"""Treatment types of the Early Treatment for ROP trial (2004), over ranges of zone, stage and plus."""

from itertools import product

from rop_clinical.grades import Etrop, Grade, Plus, Sign, Stage, Zone, at_least, not_assessed, weakest_basis


def etrop_type(zone: Zone, stage: Stage, plus: Plus) -> Etrop:
    """One cell of the table. Zone II includes posterior II, and pre-plus counts as no plus."""
    has_plus = plus is Plus.PLUS
    if stage >= Stage.FOUR:
        return Etrop.REFER
    if zone is Zone.ONE and stage > Stage.NONE:
        return Etrop.TYPE_1 if has_plus or stage is Stage.THREE else Etrop.TYPE_2
    if zone in (Zone.TWO, Zone.POSTERIOR_TWO):
        if has_plus and stage >= Stage.TWO:
            return Etrop.TYPE_1
        if stage is Stage.THREE:
            return Etrop.TYPE_2
    return Etrop.REFER if has_plus or stage is Stage.THREE else Etrop.NEITHER


def etrop_grade(zone: Grade[Zone], stage: Grade[Stage], plus: Grade[Plus]) -> Grade[Etrop]:
    """Every type that the ranges allow, with an estimate only where the open questions cannot change it."""
    if not stage.assessed and not plus.assessed:
        return not_assessed(Etrop)
    possible = frozenset(etrop_type(*cell) for cell in product(zone.possible, stage.possible, plus.possible))
    likely = {etrop_type(*cell) for cell in product(zone.candidates, stage.candidates, plus.candidates)}
    estimate = likely.pop() if len(likely) == 1 else None
    widest = {etrop_type(*cell) for cell in product(zone.not_ruled_out, stage.not_ruled_out, plus.not_ruled_out)}
    return Grade(estimate, possible, weakest_basis([zone.basis, stage.basis, plus.basis]), frozenset(widest - possible))


def with_aggressive(etrop: Grade[Etrop], aggressive: Grade[Sign]) -> Grade[Etrop]:
    """Aggressive ROP lies outside the table, and needs a bedside examination whatever the cell."""
    if aggressive.candidates != {Sign.PRESENT} or etrop.estimate is Etrop.TYPE_1:
        return etrop
    return Grade(Etrop.REFER, etrop.not_ruled_out & at_least(Etrop.REFER) | {Etrop.REFER}, aggressive.basis)
