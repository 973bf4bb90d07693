import pytest

from ocr_schema import ConfigError, DataRoots, load_view_config

BASE = """
name: base
training_stage: rlvr
prompt_profile: mine.yaml
paths: {view_root: views/base}
include: [{task: text}, {task: table}]
exclude: [{where: {category: {in: [header]}}}]
split_policy: {seed: 7, train_ratio: 0.9, val_ratio: 0.1}
shard_policy: {shard_size: 10, max_shard_mb: 5}
task_mixture: {weights: {text: 3, table: 1}, contiguous: 8}
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/base.yaml").write_text(BASE)

    def load(text, base="shared/base.yaml"):
        (tmp_path / "ablation.yaml").write_text(f"extends: {base}\n{text}")
        return load_view_config(tmp_path / "ablation.yaml", roots=DataRoots(tmp_path))

    return load


def test_an_ablation_is_a_few_lines_and_gets_its_own_folder(load, tmp_path):
    config = load("exclude: [{source: Scans}]")
    assert (config.name, config.paths.view_root) == ("ablation", tmp_path / "views/ablation")
    assert config.stage == "rlvr"
    assert config.prompt_profile == str(tmp_path / "shared/mine.yaml")
    assert [rule.sources for rule in config.exclude] == [None, ("Scans",)]
    assert [rule.tasks for rule in config.include] == [("text",), ("table",)]


def test_mappings_merge_under_any_spelling_and_lists_replace(load):
    config = load(
        "training_stage: sft\nsharding: {rows_per_shard: 20}\ntask_mixture: {table: 0}\ninclude: {task: page}"
    )
    assert config.stage == "sft"
    assert (config.shard_policy.rows_per_shard, config.shard_policy.max_shard_mb) == (20, 5)
    assert (config.task_mixture.weights, config.task_mixture.contiguous) == ({"text": 3, "table": 0}, 8)
    assert [rule.tasks for rule in config.include] == [("page",)]


def test_null_unsets_and_new_ratios_replace_all_old_ones(load):
    config = load("task_mixture: null\nsplit_policy: {val_ratio: 1}")
    assert config.task_mixture is None
    assert (config.split_policy.seed, config.split_policy.ratios) == (7, {"train": 0, "val": 1, "test": 0})


def test_a_mistake_is_placed_in_the_file_that_has_it(load, tmp_path):
    with pytest.raises(ConfigError, match=r"ablation\.yaml, line 2.*Did you mean 'seed'"):
        load("split_policy: {sed: 1}")
    (tmp_path / "shared/base.yaml").write_text(BASE + "smaple: []")
    with pytest.raises(ConfigError, match=r"base\.yaml, line 11"):
        load("")


@pytest.mark.parametrize(("base", "message"), [("ablation.yaml", "circle"), ("gone.yaml", "is no file")])
def test_a_base_that_cannot_be_read_is_refused(load, base, message):
    with pytest.raises(ConfigError, match=message):
        load("", base)
