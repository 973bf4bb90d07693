"""The manual's code blocks run as they are written, and print what the manual says."""

import ast
import importlib
import itertools
import os
import re
import runpy
import shlex
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
import typer.main
from PIL import Image

CHECKOUT = Path(__file__).parents[1]
DOCS = CHECKOUT / "docs"
PAGES = sorted([CHECKOUT / "README.md", *DOCS.rglob("*.md"), *CHECKOUT.glob("packages/*/README.md")])
PROGRAMS = ("ocr-data", "ocr-train", "ocr-ckpt")

FOLLOW = runpy.run_path(str(DOCS / "follow.py"))
Block, follow, missing_lines, read_blocks = (
    FOLLOW[name] for name in ("Block", "follow", "missing_lines", "read_blocks")
)

TOPICS = [
    page
    for page in PAGES
    if page.parent.name != "guides"
    and page.name != "practice.md"
    and any(block.as_shell() for block in read_blocks(page))
]
needs_verl = pytest.mark.skipif(find_spec("verl") is None, reason="needs the cpu extra")


def name_of(page):
    return str(page.relative_to(CHECKOUT))


def blocks_in(language):
    found = [(page, block) for page in PAGES for block in read_blocks(page) if block.language == language]
    return [pytest.param(block.code, id=name_of(page)) for page, block in found]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_work_on_a_git_host(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", prose):
        file = page.parent / target if target else page
        assert file.is_file()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_page_is_in_the_menu_of_the_site():
    listed = re.findall(r'"(\S+\.md)"', (CHECKOUT / "zensical.toml").read_text())
    assert sorted(listed) == sorted(str(page.relative_to(DOCS)) for page in DOCS.rglob("*.md"))


def test_no_block_escapes_the_tests_by_its_language():
    languages = {block.language for page in PAGES for block in read_blocks(page) if page.name != "architecture.md"}
    assert languages <= {"bash", "python", "yaml", "toml", "json", "console", "text"}


def test_stated_output_follows_a_block_that_runs():
    for page in (page for page in PAGES if page.name != "troubleshooting.md"):
        blocks = [Block("text", "", ""), *read_blocks(page)]
        for before, block in itertools.pairwise(blocks):
            assert block.language != "console" or before.as_shell(), (name_of(page), block.code)


@pytest.mark.parametrize("code", blocks_in("bash"))
def test_commands_use_real_flags(code, monkeypatch):
    subprocess.run(["bash", "-n", "-c", code], check=True)
    for line in code.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        while words and re.match(r"[A-Z_]+=", words[0]):
            monkeypatch.setenv(*words.pop(0).split("=", 1))
        if words and words[0] in PROGRAMS:
            program, *words = words
            command = typer.main.get_command(importlib.import_module(f"{program.replace('-', '_')}.cli").app)
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            assert not command.make_context(program, words).args


@pytest.mark.parametrize("code", blocks_in("python"))
def test_python_imports_real_names(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ocr_"):
            assert {alias.name for alias in node.names} <= set(importlib.import_module(node.module).__all__)


def test_the_plot_shows_the_figures_of_the_manual():
    rates = runpy.run_path(str(DOCS / "plot.py"))["error_rates"]()
    drawn = re.findall(r">(\d+\.\d)%</text>", (DOCS / "images/fraktur.svg").read_text())
    assert drawn == [str(rate) for rate, _, _ in rates.values()] != [], "Run `uv run docs/plot.py`."


@pytest.mark.parametrize(
    ("introduction", "stated", "differs"),
    [
        ("", "rows 12\n...\nin .../out", False),
        ("", "rows 13", True),
        ("", "in /tmp/out\nrows 12", True),
        ("It is similar to this:", "rows 13", False),
        ("It is similar to this:", "pages 12", True),
    ],
)
def test_following_a_page_notices_other_output(introduction, stated, differs, tmp_path):
    blocks = [Block("bash", "X=12", ""), Block("bash", "echo rows   $X; echo in /tmp/out", "")]
    _, differences = follow([*blocks, Block("console", stated, introduction)], tmp_path, os.environ)
    assert bool(differences) == differs


def test_following_a_page_names_the_block_that_fails(tmp_path):
    blocks = [Block("bash", "# Needs: more\nexit 2", ""), Block("python", "assert 1 > 2", "")]
    (difference,) = follow(blocks, tmp_path, os.environ)[1]
    assert "assert 1 > 2" in difference


def assert_as_stated(blocks, job, **variables):
    environment = {name: value for name, value in job.environment.items() if name != "OCR_DATA_ROOT"}
    output, differences = follow(blocks, job.root, environment | variables)
    assert not differences, "\n\n".join(differences)
    return output


def with_downloads(job):
    """Let the job use the caller's caches and indexes for models and packages."""
    prefixes = ("HOME", "HF_", "XDG_", "UV_", "SSL_CERT_", "REQUESTS_CA_", "HTTP", "NO_PROXY")
    job.environment |= {name: value for name, value in os.environ.items() if name.upper().startswith(prefixes)}
    del job.environment["HF_HUB_OFFLINE"]  # last, because ocr-train's tests also set it for this process
    return job


def test_the_guide_to_rewards(tmp_path, job_in):
    assert_as_stated(read_blocks(DOCS / "guides/rewards-elsewhere.md"), job_in(tmp_path))


@pytest.mark.integration
@needs_verl
def test_the_guide_to_fine_tuning_with_two_steps(tmp_path, job_in, samples):
    (tmp_path / "archiscribe-corpus").symlink_to(samples / "fraktur")
    blocks = read_blocks(DOCS / "guides/fine-tune.md")
    training = next(number for number, block in enumerate(blocks) if "ocr-train sft" in block.code)
    # What the model writes after all its steps is for `python docs/follow.py` to compare, which takes 15 minutes.
    shortened = [*blocks[:training], Block("bash", "export TOTAL_TRAINING_STEPS=2", "")]
    shortened += [block for block in blocks[training:] if block.language != "console"]
    assert_as_stated(shortened, with_downloads(job_in(tmp_path)))
    assert (tmp_path / "report.html").is_file()


@pytest.mark.integration
@needs_verl
def test_the_guide_to_teachers(tmp_path, job_in, samples):
    (tmp_path / "pdfs").mkdir()
    shutil.copy(next(samples.glob("mineru/**/workflow_diagram_report_origin.pdf")), tmp_path / "pdfs/report.pdf")
    assert_as_stated(read_blocks(DOCS / "guides/teacher.md"), with_downloads(job_in(tmp_path)))


@pytest.mark.integration
@needs_verl
def test_the_guide_to_ascend(tmp_path, job_in):
    assert_as_stated(read_blocks(DOCS / "guides/mineru-to-ascend.md"), job_in(tmp_path))


@pytest.mark.integration
@needs_verl
@pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")
def test_the_guide_to_extending(tmp_path, job_in):
    assert_as_stated(read_blocks(DOCS / "guides/extend.md"), with_downloads(job_in(tmp_path)))


@pytest.fixture(scope="module")
def practice(tmp_path_factory, job_in):
    job = job_in(tmp_path_factory.mktemp("practice"))
    assert_as_stated(read_blocks(DOCS / "practice.md"), job)
    return job


@pytest.mark.integration
@needs_verl
@pytest.mark.parametrize("page", TOPICS, ids=name_of)
def test_a_topic_in_the_practice_folder(page, practice):
    assert_as_stated(read_blocks(page), practice, OCR_DATA_ROOT=str(practice.root / "data"))


MISTAKES = """
mkdir nolabels gbk
cp a.png nolabels && cp a.png gbk && printf '\\xd6\\xd0' > gbk/a.txt
sed 's/^split_policy/split_polcy/' data/configs/view_sft.yaml > typo.yaml
echo '{extends: data/configs/view_sft.yaml, split_policy: {train_ratio: 0.999, val_ratio: 0.001}}' > few.yaml
echo '{model_path: models/tiny, train_files: data/views/sample_sft/train, ckpts_dir: runs/bad,
  device: cuda, batch_size: 12, max_tokens: 70}' > bad.yaml
echo '{recipe: ocr, model_path: sizes/Qwen2.5-VL-7B, random_weights: true, ckpts_dir: runs/bad, device_memory: 910b,
  train_files: data/views/sample_rlvr/train, val_files: data/views/sample_rlvr/val}' > large.yaml
set +e
ocr-data init other --from nolabels
ocr-data init other --from gbk
ocr-data preview sample_sft
export OCR_DATA_ROOT=$PWD/data
ocr-data build-view typo.yaml
ocr-data build-view few.yaml
WANDB_MODE=online ocr-train check sft --config bad.yaml
ocr-train check sft --config run.yaml --train-file data/views/sample_rlvr/train --ckpts-dir runs/bad
ocr-train check grpo --config large.yaml
"""


@pytest.mark.integration
@needs_verl
def test_troubleshooting_quotes_real_messages(practice):
    Image.new("L", (100, 30)).save(practice.root / "a.png")
    real_sizes = runpy.run_path(str(CHECKOUT / "packages/ocr-train/tests/real_sizes.py"))
    real_sizes["write_real_sizes"](practice.root / "sizes")

    output = assert_as_stated([Block("bash", MISTAKES, "")], practice)

    quoted = [block for block in read_blocks(DOCS / "troubleshooting.md") if block.language == "console"]
    assert quoted
    assert [line for block in quoted for line in missing_lines(block, output)] == [], output
