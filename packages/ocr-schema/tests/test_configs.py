import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ocr_schema import ConfigError, load_source_config, load_view_config
from ocr_schema.configs.loading import load_config
from ocr_schema.configs.processing import ProcessingConfig

SOURCE = "dataset_name: Demo-1.0\nadapter: mineru\nmineru_root: sources/Demo\n"
VIEW = "name: v\ninclude:\n  - task: text\n    sources: [Demo]\n"


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "configs" / "file.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("sources/a", "{tmp}/data/sources/a"),
        ("views/a", "{tmp}/data/views/a"),
        ("canonical", "{tmp}/data/canonical"),
        ("canonical_v2/a", "{tmp}/data/canonical_v2/a"),
        ("./sources/a", "{tmp}/configs/sources/a"),
        ("../pages", "{tmp}/pages"),
        ("/abs/a b", "/abs/a b"),
        ("$DISK/a", "/disk/a"),
        ("${DISK}/a", "/disk/a"),
        ("${oc.env:DISK}", "/disk"),
        ("${oc.env:UNSET_DISK,/fallback}", "/fallback"),
        ("~/a", "/disk/home/a"),
    ],
)
def test_path_rules(write, tmp_path, monkeypatch, written, meant):
    monkeypatch.setenv("DISK", "/disk")
    monkeypatch.setenv("HOME", "/disk/home")
    config = load_source_config(write(f"{SOURCE}source_path: '{written}'"))
    assert config.source_path == Path(meant.format(tmp=tmp_path))


def test_a_path_under_an_unset_root_or_variable_says_which(write, monkeypatch):
    with pytest.raises(ConfigError, match="line 4: source_path: the variable NO_SUCH_DISK is not set"):
        load_source_config(write(f"{SOURCE}source_path: $NO_SUCH_DISK/a"))
    monkeypatch.delenv("OCR_DATA_ROOT")
    with pytest.raises(ConfigError, match=r"line 3: mineru_root: .*OCR_DATA_ROOT is not set"):
        load_source_config(write(SOURCE))
    monkeypatch.setenv("OCR_DATASET_ROOT", "/old")
    assert load_source_config(write(SOURCE)).mineru_root == Path("/old/sources/Demo")


def test_a_processing_file_moves_the_roots(write):
    roots = load_config(ProcessingConfig, write("paths: {dataset_root: /d, source_root: /s}")).roots()
    config = load_source_config(write(f"{SOURCE}output_root: canonical"), roots=roots)
    assert (config.mineru_root, config.canonical_output) == (Path("/s/Demo"), Path("/d/canonical"))


@pytest.mark.parametrize(
    "content",
    [
        SOURCE.encode("utf-8-sig"),
        SOURCE.encode("utf-16"),
        SOURCE.replace("\n", "\r\n"),
        f"---\n# note\n{SOURCE}\n\n---\n",
        f"{SOURCE}license: null\nmax_samples:\nshard_size: 1e4\nskip_errors: no\nchecksums: True\nexport:\n",
        f"{SOURCE}description: |\n  Free: text\nprocessing: {{any: [thing]}}\ndataset_scale: 2026-01-01\n",
        f"{SOURCE}image_extensions: JPG, *.jpeg, .png, webp\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_same_config(write, content):
    assert load_source_config(write(content)).model_dump() == load_source_config(write(SOURCE)).model_dump()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{SOURCE}skip_error: true", "line 4: unknown key 'skip_error'. Did you mean 'skip_errors'"),
        (f"{SOURCE}skip_error:", "unknown key 'skip_error'"),
        (f"{SOURCE}export:\n  workers: 2", "line 5: export: unknown key 'workers'. Did you mean 'num_workers'"),
        (f"{SOURCE}export_tasks: [text, tables]", "Did you mean 'table'"),
        (f"{SOURCE}export_tasks: []", "line 4: export_tasks: .*empty"),
        (f"{SOURCE}canonical_output: /a\noutput_root: /b", "are the same setting"),
        (f"{SOURCE}mineru_root: /other", "line 4: found duplicate key"),
        (f"{SOURCE}export:\n\tnum_workers: 2", "line 5: .*Use spaces"),
        (f"{SOURCE}shard_size: 10,000", "line 4: shard_size: .*'10,000'"),
        (f"{SOURCE}mineru_subdir: 007", "Put it in quotes"),
        (f"{SOURCE}description: 2026-13-01", "not valid YAML"),
        (f"{SOURCE}description: !!python/object/apply:os.getpid []", "line 4"),
        (f"{SOURCE}description: café".encode("cp1252"), "Save the file as UTF-8"),
        (f"{SOURCE}notes: {'[' * 5000}", "nested more than 32"),
        (f"{SOURCE}#{' ' * 2**22}", "4 MiB limit"),
        (SOURCE.replace("Demo-1.0", "my data"), "cannot be a name"),
        (SOURCE.replace("mineru\n", "minerU\n"), "Did you mean 'mineru'"),
        ("dataset_name: A\nadapter: mineru", "mineru_root: this key is required"),
        ("", "one YAML document"),
        ("- a", "one YAML document"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_mistake_in_a_source_config_names_its_place(write, content, message):
    with pytest.raises(ConfigError, match=rf"file\.yaml.*{message}"):
        load_source_config(write(content))


def test_a_view_is_named_after_its_folder_and_kept_beside_its_file(write, tmp_path, data_root):
    config = load_view_config(write("training_stage: rlvr\nshard_size: 50\ninclude: {task: text}"))
    assert (config.name, config.stage, config.shard_policy.rows_per_shard) == ("configs", "rlvr", 50)
    assert (config.paths.view_root, config.paths.canonical_root) == (tmp_path / "configs", data_root / "canonical")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("    where: {category: headers}", "line 5: .*Did you mean 'header'"),
        ("    where: {categry: text}", "line 5: .*Did you mean 'category'"),
        ("    where: {category: {not_contain: x}}", "Did you mean 'not_contains'"),
        ("    where: {source_document_id: 007}", "Put it in quotes"),
        ("exclude:\n  - task: text\n    sources:", "line 7: exclude.0: `sources` has no value"),
        ("exclude:\n  - task: text\n    where:", "`where` has no value"),
        ("exclude: [{}]", "would match every row"),
        ("split_policy: {train_ratio: 0.8, val_ratio: 0.3}", "add up to 1.1"),
        ("split_policy: {train_ratio: 0.8, val_ratio: 0.1, test_ratio: 0}", "add up to 0.9"),
        ("split_policy: {train_ratio: 80}", "less than or equal to 1"),
        ("image_policy: {materialization: {mode: reference}}", "'source_reference'"),
        ("task_mixture: {text: 0}", "no weight is above 0"),
        ("view_root: /a\npaths: {view_root: /b}", "differ"),
    ],
)
def test_a_mistake_in_a_view_config_names_its_place(write, more, message):
    with pytest.raises(ConfigError, match=message):
        load_view_config(write(VIEW + more))


def test_aliases_that_multiply_are_refused(write):
    levels = "".join(f"  l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]\n" for n in range(1, 12))
    with pytest.raises(ConfigError, match="aliases"):
        load_view_config(write(f"{VIEW}notes:\n  l0: &l0 [x]\n{levels}stage: *l11"))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.sampled_from(
            [*VIEW.split(), "\n", "\n  ", " ", "{", "}", "&a", "*a", "<<:", "? ", "where:", "sample:", "7", "!"]
        )
    )
)
def test_any_text_gives_a_config_or_a_config_error(write, words):
    try:
        config = load_view_config(write(" ".join(words)))
    except ConfigError as error:
        assert "file.yaml" in str(error)  # noqa: PT017
    else:
        assert config.include


def test_users_own_configs_load():
    if not os.environ.get("OCR_SAMPLES_DIR"):
        pytest.skip("OCR_SAMPLES_DIR does not point to the public samples")
    folder = Path(os.environ["OCR_SAMPLES_DIR"], "configs")
    assert {load_source_config(path).adapter for path in folder.glob("source_*")} == {"mineru", "hybrid_message"}
    assert {load_view_config(path).image_mode for path in folder.glob("view_*")} == {"embedded", "referenced"}


@pytest.mark.parametrize(
    ("written", "ratios"),
    [
        ("{}", (0.98, 0.01)),
        ("{train_ratio: 1}", (1, 0)),
        ("{val_ratio: 1}", (0, 1)),
        ("{test_ratio: 1}", (0, 0)),
        ("{train_ratio: 0.9}", (0.9, 0.01)),
        ("{val_ratio: 0.1}", (0.9, 0.1)),
        ("{train_ratio: 0.8, test_ratio: 0.2}", (0.8, 0)),
    ],
)
def test_a_ratio_that_is_left_out_gives_way(write, written, ratios):
    policy = load_view_config(write(f"{VIEW}split_policy: {written}")).split_policy
    assert (policy.train_ratio, policy.val_ratio) == ratios
