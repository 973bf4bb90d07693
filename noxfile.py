"""`uv run nox` runs lint, types and the tests. `uv run nox --list` shows the rest."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv"
nox.options.reuse_venv = "yes"
# uv installs no bytecode, so with this set every process that VERL starts would compile torch again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

PACKAGES = sorted(path.parent.name for path in Path("packages").glob("*/pyproject.toml"))
EVERYTHING = ("--all-packages", *(f"--extra={name}" for name in ("cpu", "heic", "hub", "ray", "s3", "tokenizer")))
ON_TWO_CORES = ("--numprocesses=2", "--dist=loadgroup")
EACH_PACKAGE = [nox.param(name, id=name) for name in PACKAGES]
BENCHMARKS = (
    "rewards",
    "data",
    "readers",
    "page_reference",
    "overlaps",
    "check",
    "dataset",
    "checkpoints",
    "parse",
    "math_verdicts",
    "audit",
    "augmentation",
    "dpo",
    "training",
    "demo",
)
DOCLING_CORE = "docling-core==2.108.0"
MINERU_CLIENT = "mineru-vl-utils==2.0.7"
VLLM = "vllm==0.24.0"
# What vLLM's front end imports beyond the `cpu` extra. Its other requirements are kernels, of several GB.
VLLM_FRONT_END = """
    aiofiles anthropic apache-tvm-ffi==0.1.9 blake3 cbor2 compressed-tensors==0.17.0 diskcache docstring-parser einops
    gguf httpcore2 httpx2 ijson interegular jiter jmespath lark==1.2.2 llguidance<1.8 lm-format-enforcer==0.11.3 loguru
    mcp mistral_common model-hosting-container-standards<1 openai openai-harmony opencv-python-headless
    outlines_core==0.2.14 partial-json-parser prometheus-fastapi-instrumentator py-cpuinfo pybase64 pycountry
    pydantic-extra-types python-json-logger python-multipart sentencepiece setproctitle supervisor tiktoken truststore
    uvloop watchfiles xgrammar==0.2.3
"""
PUBLIC_INDEX_HOSTS = {"pypi.org", "files.pythonhosted.org"}


def sync(session: nox.Session, *selection: str) -> None:
    """Install exactly this selection from the lock file, our own packages as wheels."""
    environment = session.virtualenv.location
    session.run_install(
        *("uv", "sync", "--quiet", "--locked", "--no-editable", "--no-default-groups", f"--python={environment}"),
        *selection,
        env={"UV_PROJECT_ENVIRONMENT": environment},
    )


def own_model(session: nox.Session) -> str:
    """Install the example of a user's model into a folder of its own, and return that."""
    folder = Path(session.create_tmp(), "own_model").resolve()
    session.install("--no-deps", "--reinstall", f"--target={folder}", "./examples/own_model")
    return str(folder)


def build_into(session: nox.Session, folder: Path) -> dict[str, Path]:
    """Build each package's sdist, and its wheel from that. Return the wheels."""
    shutil.rmtree(folder, ignore_errors=True)
    session.run("uv", "build", "--quiet", "--all-packages", f"--out-dir={folder}", external=True)
    return {name: next(folder.glob(f"{name.replace('-', '_')}-*.whl")).resolve() for name in PACKAGES}


def requirements_of(package: str, extra: str | None = None) -> set[str]:
    """Return the package's own name and requirements, with those of the siblings that it needs."""
    found, project = {package}, nox.project.load_toml(f"packages/{package}/pyproject.toml")["project"]
    for requirement in project["dependencies"] + (project["optional-dependencies"][extra] if extra else []):
        name, *extras = re.findall(r"[\w-]+", requirement.partition(">")[0])
        found |= requirements_of(name, *extras) if name in PACKAGES else {requirement}
    return found


@nox.session
def lint(session: nox.Session) -> None:
    """Check style and format, and that the lock file names no private index."""
    sync(session, "--only-group=lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    if hosts := set(re.findall(r"https?://([^/\"]+)", Path("uv.lock").read_text())) - PUBLIC_INDEX_HOSTS:
        session.error(f"uv.lock names {', '.join(hosts)}. Lock again without UV_DEFAULT_INDEX.")


@nox.session
def types(session: nox.Session) -> None:
    """Check types strictly, and which package may import which."""
    sync(session, *EVERYTHING, "--group=types")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
@nox.parametrize("package", EACH_PACKAGE)
def tests(session: nox.Session, package: str) -> None:
    """Test one package with only the dependencies that it declares."""
    extras, options = (["--extra=heic"], ON_TWO_CORES) if package == "ocr-data" else ([], ())
    sync(session, f"--package={package}", "--group=test", *extras)
    session.run("pytest", "-q", *options, f"packages/{package}", *session.posargs)


@nox.session
def training(session: nox.Session) -> None:
    """Run the tests that need extras: real VERL on the CPU, and the main job across all packages."""
    sync(session, *EVERYTHING, "--group=test")
    default = [
        "packages/ocr-train",
        "packages/ocr-data/tests/test_checks.py",
        "packages/ocr-ckpt/tests/test_push.py",
        "tests",
    ]
    session.run("pytest", "-q", *(session.posargs or [*ON_TWO_CORES, *default]))


@nox.session
def job_specs(session: nox.Session) -> None:
    """Validate job specs with Beaker's SDK, whose protobuf conflicts with the training stack's."""
    sync(session, "--package=ocr-train", "--group=test")
    session.install("beaker-py==2.8.1", "jsonschema")
    session.run("pytest", "-q", "packages/ocr-train/tests/test_submit.py", *session.posargs)


@nox.session
def doctags(session: nox.Session) -> None:
    """Read DocTags labels back with docling-core, which needs an older typer than the lock file's."""
    sync(session, "--package=ocr-data", "--group=test")
    session.install(DOCLING_CORE)
    session.run("pytest", "-q", "packages/ocr-data/tests/test_doctags.py", *session.posargs)


@nox.session
def conformance(session: nox.Session) -> None:
    """Hold each model family against plain transformers, in VERL's engine. One family comes from another package."""
    sync(session, *EVERYTHING, "--group=test")
    session.run("pytest", "-q", "conformance", *session.posargs, env={"PYTHONPATH": own_model(session)})


@nox.session
def site(session: nox.Session) -> None:
    """Build the manual into site/, and fail on a broken link."""
    sync(session, "--only-group=docs")
    session.run("zensical", "build", "--strict", "--clean")


@nox.session(default=False)
def makers(session: nox.Session) -> None:
    """Hold the profiles against the makers' own clients and parsers."""
    sync(session, "--all-packages", "--group=test")
    session.install(MINERU_CLIENT, "glmocr==0.1.5", "opencv-python-headless")
    session.install("--no-deps", "olmocr==0.4.27", "paddlex==3.7.2")
    tests = "packages/ocr-data/tests/test_makers_parsers.py", "tests/test_makers_clients.py"
    session.run("pytest", "-q", *tests, *session.posargs)


@nox.session(default=False)
def integration(session: nox.Session) -> None:
    """Run the slow tests: more VERL starts, real weights, TRL, Ray, Slurm, an S3 server, browsers and installs."""
    sync(session, *EVERYTHING, "--group=test", "--group=integration")
    programs = Path(session.cache_dir, "programs").resolve()
    path = os.pathsep.join([os.environ["PATH"], str(programs / "bin")])
    if shutil.which("micromamba") and not all(shutil.which(name, path=path) for name in ("weed", "geckodriver")):
        create = "micromamba", "create", "-qy", f"--prefix={programs}", "-c", "conda-forge"
        session.run_install(*create, "seaweedfs", "geckodriver", external=True)
    # The tools that an export must load in. Each is kept in a folder, for the tests' own subprocesses.
    old, docling = (Path(session.cache_dir, name).resolve() for name in ("transformers-4", "docling"))
    session.install("--no-deps", f"--target={old}", "transformers==4.57.6", "huggingface-hub==0.36.2")
    session.install(f"--target={docling}", "docling-slim[convert-core,format-pdf]==2.151.1", DOCLING_CORE)
    variables = {"PATH": path, "OCR_TRANSFORMERS_4": str(old), "OCR_DOCLING": str(docling)}
    default = ["tests", "packages", "--ignore=tests/test_trl.py"]
    session.run("pytest", "-q", "-m", "integration", *(session.posargs or default), env=variables)
    if not session.posargs:
        # Kept out of the environment: VERL fails to build a model when it can import this TRL.
        trl = Path(session.create_tmp(), "trl").resolve()
        session.install("--no-deps", f"--target={trl}", "trl==1.20.0")
        session.run("pytest", "-q", "-m", "integration", "tests/test_trl.py", env={"PYTHONPATH": str(trl)})
        variables["PYTHONPATH"] = own_model(session)
        session.run("pytest", "-q", "-m", "integration", "conformance", env=variables)
        session.notify("makers")
        session.notify("vllm")


@nox.session(default=False)
def vllm(session: nox.Session) -> None:
    """Test against vLLM's real configs, processors and render server, which need no GPU."""
    sync(session, *EVERYTHING, "--group=test")
    # Kept out of the environment, since these are not in the lock file.
    front_end = Path(session.cache_dir, "vllm").resolve()
    session.install("--no-deps", f"--target={front_end}", VLLM, *VLLM_FRONT_END.split())
    variables = {"PYTHONPATH": str(front_end)}
    session.run("python", "-c", "import vllm", env=variables)  # or every test would skip
    session.run("pytest", "-q", "packages/ocr-train/tests/vllm_front", *session.posargs, env=variables)
    if not session.posargs:
        variables["PYTHONPATH"] += os.pathsep + own_model(session)
        session.run("pytest", "-q", "conformance/test_served.py", env=variables)


@nox.session(default=False)
def demo(session: nox.Session) -> None:
    """Run the main job on the CPU, from sample pages to a registered checkpoint."""
    sync(session, "--all-packages", "--extra=cpu")
    session.run("python", "examples/demo.py", *session.posargs)


@nox.session(default=False)
def finetune(session: nox.Session) -> None:
    """Fine-tune granite-docling-258M on a folder of Fraktur lines, by default that of OCR_SAMPLES_DIR."""
    sync(session, "--all-packages", "--extra=cpu")
    session.run("python", "examples/fraktur.py", *session.posargs)


@nox.session(default=False)
def docs(session: nox.Session) -> None:
    """Write the reference pages and JSON Schemas from the config models, and add to the promised surface."""
    sync(session, "--all-packages")
    session.run("python", "docs/generate.py")
    session.run("python", "tests/compatibility/surface.py")


@nox.session(default=False)
def build(session: nox.Session) -> None:
    """Build the five wheels and sdists into dist/, and check their metadata. Given a tag, keep just its package."""
    wheels = build_into(session, Path("dist"))
    if session.posargs:
        releases = {f"{name}-v{wheel.name.split('-')[1]}": name for name, wheel in wheels.items()}
        if (tag := session.posargs[0]) not in releases:
            session.error(f"The tag {tag} names no package at its version. It must be one of: {', '.join(releases)}.")
        for path in set(Path("dist").glob("ocr_*")) - set(Path("dist").glob(f"{releases[tag].replace('-', '_')}-*")):
            path.unlink()
    session.install("twine>=6.1")
    session.run("twine", "check", "--strict", *map(str, sorted(Path("dist").glob("ocr_*"))))


@nox.session(default=False, reuse_venv=False)
@nox.parametrize(
    ("python", "resolution"),
    [nox.param("3.11", "lowest-direct", id="oldest"), nox.param("3.12", "highest", id="newest")],
)
@nox.parametrize("package", EACH_PACKAGE)
def versions(session: nox.Session, package: str, resolution: str) -> None:
    """Test one package's wheel at the oldest versions that it declares, and at the newest."""
    wheels = build_into(session, Path(session.create_tmp(), "dist"))
    needed = [str(wheels.get(requirement, requirement)) for requirement in sorted(requirements_of(package))]
    session.install(f"--resolution={resolution}", *needed)
    session.install("--group=test")
    session.run("pytest", "-q", f"packages/{package}", *session.posargs)


@nox.session(default=False, reuse_venv=False)
@nox.parametrize("origin", [nox.param(name, id=name) for name in ("wheels", "git")])
def installed(session: nox.Session, origin: str) -> None:
    """Run the demo outside the checkout, installed from the wheels or from the last commit's git URL."""
    if origin == "wheels":
        places = {
            name: wheel.as_uri() for name, wheel in build_into(session, Path(session.create_tmp(), "dist")).items()
        }
    else:
        places = {name: f"git+{Path.cwd().as_uri()}#subdirectory=packages/{name}" for name in ("ocr-data", "ocr-train")}
    with tempfile.TemporaryDirectory() as elsewhere:
        examples = shutil.copytree("examples", f"{elsewhere}/examples")
        with session.chdir(elsewhere):
            extras = {"ocr-train": "[cpu]"}
            session.install(*(f"{name}{extras.get(name, '')} @ {place}" for name, place in places.items()))
            session.run("python", f"{examples}/demo.py", *session.posargs)


@nox.session(default=False)
@nox.parametrize("subject", [nox.param(name, id=name) for name in BENCHMARKS])
def benchmarks(session: nox.Session, subject: str) -> None:
    """Time our code beside its peers, and fail if a goal is missed."""
    if subject in ("rewards", "math_verdicts"):
        sync(session, "--package=ocr-rewards")
        session.install("docling-metrics-table==0.16.0", "beautifulsoup4", "fuzzysearch", "playwright", "tqdm")
        session.install("--no-deps", "olmocr==0.4.27")
    elif subject in ("data", "readers", "overlaps", "audit", "augmentation"):
        sync(session, "--package=ocr-data")
        session.install("datasets", "imagecodecs", "rensa")
    elif subject == "parse":
        sync(session, "--all-packages")
        session.install(MINERU_CLIENT)
    elif subject == "checkpoints":
        sync(session, "--package=ocr-ckpt")
    else:
        sync(
            session,
            "--all-packages",
            "--extra=cuda" if subject == "training" and shutil.which("nvidia-smi") else "--extra=cpu",
        )
    session.run("python", f"benchmarks/{subject}.py", *session.posargs)
