from pathlib import Path

import pytest

from dgdeploy.errors import DgdeployError
from dgdeploy.training import load_recipe
from dgdeploy.training.recipe import built_in_recipes


@pytest.mark.parametrize("name", built_in_recipes())
def test_a_resolved_recipe_reads_back_the_same(name, tmp_path):
    (tmp_path / "stored.toml").write_text(load_recipe(name).to_toml())
    assert load_recipe(tmp_path / "stored.toml") == load_recipe(name)


def test_the_default_is_the_papers():
    recipe = load_recipe()
    assert (recipe.backbone, recipe.norm, recipe.image_size) == ("resnet50", "dac-sc", (224, 224))
    assert (recipe.steps, recipe.batch_size, recipe.lr, recipe.weight_decay, recipe.patience) == (
        10000,
        32,
        1e-4,
        5e-4,
        4,
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_file_saved_on_windows_extends_its_base_and_overrides_win(tmp_path, encoding):
    text = "\ufeffbase = 'quick'\r\nlr = 0.5\r\nseed = 3\r\nweights = 'runs\\é.pt'\r\n"
    (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
    recipe = load_recipe(tmp_path / "mine.toml", seed="4", flip="false", image_size="48x64", bit_depth="12")
    assert (recipe.backbone, recipe.lr, recipe.seed, recipe.flip) == ("resnet18", 0.5, 4, False)
    assert (recipe.image_size, recipe.bit_depth) == ((48, 64), 12)
    assert Path(recipe.weights) == Path("runs/é.pt")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stpes = 3", "Unknown setting 'stpes'.*Did you mean 'steps'"),
        ("", "has no settings"),
        ("lr = -1", "lr = -1 is not valid"),
        ("lr = nan", "lr = nan is not valid"),
        ("image_size = '3by4'", "N or HxW"),
        ("bit_depth = [8]", "bit_depth"),
        ("backbone = resnet", "not valid TOML"),
        (r'weights = "C:\Users\me.pt"', "'single quotes'"),
        (r'weights = "runs\resnet\trained.pt"', "'single quotes'"),
        ("weights = 'é.pt'", "Line 1 of .* Save it as UTF-8"),
        ("seed = 18446744073709551616", "seed = .* is not valid"),
        pytest.param("seed = " + "9" * 5000, "not valid TOML", id="huge"),
        pytest.param("seed = " + "[" * 5000, "not valid TOML", id="deep"),
        ("base = 'other'", "Use a built-in one"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text, encoding="cp1252")
    with pytest.raises(DgdeployError, match=message):
        load_recipe(tmp_path / "mine.toml")


def test_a_variant_changes_only_what_it_names():
    assert load_recipe("ffm-digits.erm") == load_recipe("ffm-digits", method="erm")
    assert load_recipe("ffm-pacs-multi.alexnet").method == "ffm"


def test_epochs_follow_the_data_unless_steps_are_asked_for():
    assert load_recipe("ffm-pacs").for_images(1280).steps == 50 * 1280 // 64
    assert load_recipe("ffm-pacs", steps=7).for_images(1280).steps == 7
    with pytest.raises(DgdeployError, match="Both steps and epochs"):
        load_recipe(steps=7, epochs=2)


@pytest.mark.parametrize(
    ("settings", "steps"), [({}, [3, 6, 9, 10]), ({"average_from": 0.6}, [9, 10]), ({"head_first": 0.3}, [6, 9, 10])]
)
def test_validation_waits_for_the_model_that_would_be_kept(settings, steps):
    assert list(filter(load_recipe(steps=10, validate_every=3, **settings).validates_at, range(1, 11))) == steps
