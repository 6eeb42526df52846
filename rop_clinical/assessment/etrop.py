"""Treatment types of the Early Treatment for ROP trial (2004), over ranges of zone, stage and plus."""

from itertools import product

from rop_clinical.grades import Etrop, Grade, Plus, Sign, Stage, Zone, at_least, not_assessed, weakest_basis


def etrop_type(zone: Zone, stage: Stage, plus: Plus) -> Etrop:
    """Return the type in the trial's table. Zone II includes posterior II, and pre-plus counts as no plus."""
    has_plus = plus is Plus.PLUS
    if stage >= Stage.FOUR:
        return Etrop.REFER
    if zone is Zone.ONE and stage > Stage.NONE:
        if has_plus or stage is Stage.THREE:
            return Etrop.TYPE_1
        return Etrop.TYPE_2
    if zone in (Zone.TWO, Zone.POSTERIOR_TWO):
        if has_plus and stage >= Stage.TWO:
            return Etrop.TYPE_1
        if stage is Stage.THREE:
            return Etrop.TYPE_2
    if has_plus or stage is Stage.THREE:
        return Etrop.REFER
    return Etrop.NEITHER


def etrop_grade(zone: Grade[Zone], stage: Grade[Stage], plus: Grade[Plus]) -> Grade[Etrop]:
    """Return every type that the three grades allow. It has an estimate only if their candidates give one type."""
    if not stage.assessed and not plus.assessed:
        return not_assessed(Etrop)
    likely = _types(zone.candidates, stage.candidates, plus.candidates)
    possible = _types(zone.possible, stage.possible, plus.possible)
    not_ruled_out = _types(zone.not_ruled_out, stage.not_ruled_out, plus.not_ruled_out)
    estimate = None
    if len(likely) == 1:
        (estimate,) = likely
    basis = weakest_basis([zone.basis, stage.basis, plus.basis])
    return Grade(estimate, possible, basis, not_ruled_out - possible)


def with_aggressive(etrop: Grade[Etrop], aggressive: Grade[Sign]) -> Grade[Etrop]:
    """Raise the type to a bedside referral if the eye has aggressive ROP, which lies outside the trial's table."""
    if aggressive.candidates != {Sign.PRESENT} or etrop.estimate is Etrop.TYPE_1:
        return etrop
    still_possible = etrop.not_ruled_out & at_least(Etrop.REFER)
    return Grade(Etrop.REFER, still_possible | {Etrop.REFER}, aggressive.basis)


def _types(zones: frozenset[Zone], stages: frozenset[Stage], vessels: frozenset[Plus]) -> frozenset[Etrop]:
    return frozenset(etrop_type(zone, stage, plus) for zone, stage, plus in product(zones, stages, vessels))
