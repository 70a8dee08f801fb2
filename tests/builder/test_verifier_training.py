"""The posts and recipes behind the shipped verifiers."""

import json
from dataclasses import asdict, replace

import pandas as pd
import pytest

import bcare
from bcare.builder.verifier_training import EVIDENCE, RECIPES, posts, train
from bcare.inference import adapters


def test_no_training_text_is_about_a_benchmarks_target():
    rows = posts()
    topics = (
        r"atheis|climate|global warming|feminis|abortion|hillary|clinton|\btrump|biden|bernie|"
        r"sanders|fauci|covid|face.?mask|lockdown|stay.at.home|school closure|vaccin"
    )
    assert not (rows["text"] + " " + rows["target"]).str.contains(topics, case=False).any()
    assert rows[EVIDENCE].isin(range(4)).all(axis=None)


@pytest.mark.parametrize("name", RECIPES)
def test_a_shipped_adapter_is_small_and_comes_from_todays_recipe_and_posts(name):
    folder, recipe = adapters.SHIPPED[name], RECIPES[name]
    saved = json.loads((folder / adapters.MANIFEST).read_text())
    expected = asdict(recipe) | {"kinds": [*recipe.kinds], "rows": len(recipe.chosen(posts()))}
    assert saved["training"] | {"encoder": saved["encoder"]} == expected
    assert sum(path.stat().st_size for path in folder.iterdir()) < 10**7


@pytest.mark.slow
def test_a_recipe_learns_from_its_own_kinds_of_post_and_saves_part_of_the_change(tmp_path):
    taught = [("kept", "I love zoos", "zoos", 0, 0, 3), ("kept", "I hate zoos", "zoos", 3, 0, 0)]
    other = [("other", "I hate zoos", "zoos", 0, 3, 0)]
    rows = pd.DataFrame(taught * 100 + other * 300, columns=["kind", "text", "target", *EVIDENCE])
    train(replace(RECIPES["compact"], kinds=("kept",), rate=2e-3, kept=0.9), rows, tmp_path)
    ranked = bcare.rank(
        rows[["text", "target"]][:2].assign(prediction="AGAINST"), verifier=tmp_path.as_posix()
    )
    assert ranked["suggested"].sort_index().tolist() == ["NONE", "FAVOR"]
    config = json.loads((tmp_path / "adapter_config.json").read_text())
    assert config["lora_alpha"] / config["r"] == pytest.approx(0.9 * 2)
