"""The posts and recipes behind the shipped verifiers."""

import pandas as pd
import pytest

from bcare.builder import verifier_training
from bcare.builder.verifier_training import EVIDENCE, posts, train
from bcare.inference import adapters
from bcare.inference.verifier import Verifier


def test_no_training_text_is_about_a_benchmarks_target():
    rows = posts()
    topics = (
        r"atheis|climate|global warming|feminis|abortion|hillary|clinton|\btrump|biden|bernie|"
        r"sanders|fauci|covid|face.?mask|lockdown|stay.at.home|school closure|vaccin"
    )
    assert not (rows["text"] + " " + rows["target"]).str.contains(topics, case=False).any()
    assert rows[EVIDENCE].isin(range(4)).all(axis=None)


@pytest.mark.parametrize("name", adapters.SHIPPED)
def test_a_shipped_adapter_is_small_and_comes_from_todays_posts(name):
    folder, how, kinds = adapters.SHIPPED[name], verifier_training.recipe(name), posts()["kind"]
    assert how["rows"] == kinds.isin(how["kinds"] or kinds).sum()
    assert sum(path.stat().st_size for path in folder.iterdir()) < 10**7


@pytest.fixture
def recipe(tmp_path, work):
    import tiny

    (work / "int8").unlink()
    return verifier_training.recipe("compact") | {
        "encoder": tiny.encoder(tmp_path / "a"),
        "layers": 2,
    }


@pytest.mark.slow
def test_a_recipe_learns_from_its_own_kinds_of_post(recipe, tmp_path):
    taught = [("kept", "I love zoos", "zoos", 0, 0, 3), ("kept", "I hate zoos", "zoos", 3, 0, 0)]
    other = [("other", "I hate zoos", "zoos", 0, 3, 0)]
    rows = pd.DataFrame(taught * 100 + other * 300, columns=["kind", "text", "target", *EVIDENCE])
    train(recipe | {"kinds": ["kept"], "rate": 0.02, "kept": 0.9}, rows, tmp_path / "new")
    evidence, _ = Verifier(str(tmp_path / "new")).rate(rows["target"][:2], rows["text"][:2])
    assert evidence.argmax(axis=1).tolist() == [2, 0]


@pytest.mark.slow
def test_the_share_that_is_kept_scales_the_change_and_so_gives_another_version(recipe, tmp_path):
    from safetensors.torch import load_file

    taught = [("any", "I love zoos", "zoos", 3, 0, 0)] * 48
    rows = pd.DataFrame(taught, columns=["kind", "text", "target", *EVIDENCE])
    changes, versions = [], set()
    for kept in (1, 0.5):
        folder = tmp_path / str(kept)
        train(recipe | {"kept": kept, "layers": 1}, rows, folder)
        weights = load_file(folder / adapters.WEIGHTS)
        first = min(name for name in weights if "lora_A" in name)
        changes.append(weights[first.replace("_A", "_B")].float() @ weights[first].float())
        versions.add(adapters.find(str(folder)).version)
    assert (changes[1].norm() / changes[0].norm()).item() == pytest.approx(0.5, abs=0.01)
    assert len(versions) == 2


def test_a_shipped_name_keeps_its_weights():
    # Rows and error models know these by name alone, so other weights need another signature.
    found = {adapters.find(x).rated_by: adapters.find(x).version[:7] for x in adapters.SHIPPED}
    assert found == {"compact": "b16e634", "compact-large": "28f01f9"}
