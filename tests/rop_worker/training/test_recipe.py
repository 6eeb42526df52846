import pytest

from rop_worker.text.errors import UserError
from rop_worker.training.recipe import BUILT_IN, read_recipe


def test_every_built_in_recipe_reads():
    networks = {name: read_recipe(name).network for name in BUILT_IN}
    assert networks["default"] == "experts"
    assert set(networks.values()) == {"experts", "classifier", "detector", "screen"}


def test_the_shipped_model_is_the_default_recipe_run_for_longer():
    default, screen = (read_recipe(name).model_dump() for name in ("default", "screen"))
    assert {name for name in default if default[name] != screen[name]} == {
        "network",
        "epochs",
        "batch_size",
        "min_labels",
    }


def test_a_file_sets_the_shape_and_one_share_and_keeps_the_rest(tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "screen"\n[shape]\ndepth = 8\n[augmentation]\nhaze = 0')
    recipe = read_recipe(str(tmp_path / "mine.toml"))
    assert (recipe.shape.depth, recipe.shape.grid) == (8, 28)
    assert (recipe.augmentation.haze, recipe.augmentation.cut) == (0, 0.55)


def test_the_classifier_has_its_published_settings():
    recipe = read_recipe("classifier")
    published = ("resnet101", 224, "sgd", 1e-4, 120)
    assert (recipe.architecture, recipe.size, recipe.optimiser, recipe.learning_rate, recipe.epochs) == published


def test_a_file_extends_a_recipe_and_names_weights_beside_itself(tmp_path):
    (tmp_path / "mine.toml").write_bytes(
        'extends = "classifier-short"\r\nweights = "w.safetensors"'.encode("utf-8-sig")
    )
    recipe = read_recipe(str(tmp_path / "mine.toml"))
    assert (recipe.architecture, recipe.size, recipe.weights) == ("resnet50", 224, str(tmp_path / "w.safetensors"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "default"\nepoch = 3', "epoch: no such setting"),
        ('extends = "default"\nepochs = 0', "epochs: .*greater than 0"),
        ('extends = "resnet"', "is not one of"),
        ('extends = "default"\n[augmentation]\nshadow = 2', "shadow: .*less than or equal to 1"),
        ('extends = "default"\n[painting]\nlesion = 0.9', "painting: .*add up to more than 1"),
        ('extends = "default"\n[shape]\ndepth = 8', "only a recipe that extends screen"),
        ("epochs = 3", "set extends"),
        ("epochs: 3", "is not TOML"),
    ],
)
def test_a_bad_recipe_names_its_fault(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_recipe(str(tmp_path / "mine.toml"))
