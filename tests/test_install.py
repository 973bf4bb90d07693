"""Each package, installed alone outside the checkout, does its job."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.integration, pytest.mark.skipif(not shutil.which("uv"), reason="needs uv")]

CHECKOUT = Path(__file__).parents[1]
FROZEN = CHECKOUT / "tests/compatibility/format-1"
SIBLINGS = {
    "ocr-schema": [],
    "ocr-rewards": [],
    "ocr-data": ["ocr-rewards", "ocr-schema"],
    "ocr-ckpt": ["ocr-schema"],
    "ocr-train": ["ocr-ckpt", "ocr-rewards", "ocr-schema"],
}
RUN = "--model-path /m --train-file /t --val-file /v --ckpts-dir /c --dry-run"
JOBS = {
    "ocr-schema": (
        """python -c "from ocr_schema import View; print(View.open('data/views/sft').files('train'))" """,
        "part-",
    ),
    "ocr-rewards": ("""python -c "import ocr_rewards; print(ocr_rewards.teds('<fcel>a<nl>', '|a|\\n|-|'))" """, "1.0"),
    "ocr-data": (
        "ocr-data synth drawn --count 1 && ocr-data init new --from drawn"
        " && ocr-data export-source --source-config new/configs/drawn.yaml"
        " && ocr-data build-view new/configs/drawn_sft.yaml && ocr-data preview new/views/drawn_sft"
        " && ocr-data init sample",
        "drawn_sft.preview.html",
    ),
    "ocr-ckpt": ("ocr-ckpt show runs/sft:latest", "Drawn"),
    "ocr-train": (" && ".join(f"ocr-train {method} {RUN}" for method in ("sft", "dpo", "grpo")), "trainer.device=npu"),
}


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(["uv", "build", "--quiet", "--all-packages", f"--out-dir={folder}"], cwd=CHECKOUT, check=True)
    return {name: next(folder.glob(f"{name.replace('-', '_')}-*.whl")) for name in SIBLINGS}


@pytest.mark.parametrize("origin", ["wheels", "git"])
@pytest.mark.parametrize("package", SIBLINGS)
def test_a_package_works_alone(package, origin, wheels, tmp_path):
    shutil.copytree(FROZEN, tmp_path, dirs_exist_ok=True)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OCR_", "PYTHONPATH"))}
    environment.pop("UV_PYTHON", None)  # nox sets it, and uv would install into nox's environment
    environment |= {"VIRTUAL_ENV": f"{tmp_path}/.venv", "PATH": f"{tmp_path}/.venv/bin:{os.environ['PATH']}"}

    def run(command, **options):
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    run(["uv", "venv", f"--python={sys.executable}"])
    from_git = f"{package} @ git+{CHECKOUT.as_uri()}#subdirectory=packages/{package}"
    run(["uv", "pip", "install", *([from_git] if origin == "git" else map(wheels.get, [package, *SIBLINGS[package]]))])
    installed = dict(line.partition(" @ ")[::2] for line in run(["uv", "pip", "freeze"]).splitlines())
    assert sorted(name for name in installed if name.startswith("ocr")) == sorted([package, *SIBLINGS[package]])
    assert not any(name.startswith("torch") for name in installed)
    command, expected = JOBS[package]
    assert expected in run(command, shell=True)
