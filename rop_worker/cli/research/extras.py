"""Commands that need more than the service does."""

from importlib.util import find_spec

from rop_worker.text.errors import UserError

_TRAIN_MODULES = ("jinja2", "libarchive", "matplotlib", "openpyxl", "sklearn", "statsmodels", "tensorboard")


def require_train_extra() -> None:
    """Raise UserError unless the `train` extra is installed."""
    if not all(map(find_spec, _TRAIN_MODULES)):
        raise UserError("this command needs the train extra: in a checkout, run pip install '.[train]'")
