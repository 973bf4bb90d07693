"""Time `ocr-train parse` against a scripted server, beside mineru-vl-utils' client, and exit 1 if a goal is missed."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp

os.environ |= {"no_proxy": "127.0.0.1", "LOGURU_LEVEL": "ERROR"}

import httpx
import pypdfium2
import typst
from figures import Figure, cpu_seconds, report
from mineru_vl_utils import MinerUClient
from PIL import Image

import ocr_train

SLOTS, TIMED_PAGES = 32, 20
PAGE = """
#page(paper: "us-letter", margin: 0.65in, columns: 2)[
  #set par(justify: true)
  = Page {number}
  #lorem(700)
]
"""


@contextmanager
def server(delay_seconds: float) -> Iterator[str]:
    command = [sys.executable, Path(__file__).with_name("scripted_server.py"), str(delay_seconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{process.stdout.readline().strip()}"
        finally:
            process.kill()


def write_pdfs(folder: Path, count: int) -> Path:
    """Each has ten pages of two full columns."""
    folder.mkdir()
    content = typst.compile("".join(PAGE.format(number=number) for number in range(10)).encode())
    for number in range(count):
        (folder / f"{number}.pdf").write_bytes(content)
    return folder


def cpu(work: Path) -> Iterator[Figure]:
    pdfs = write_pdfs(work / "pdfs", TIMED_PAGES // 10)
    with server(0.05) as url:

        def ours() -> None:
            result = ocr_train.parse(pdfs, mkdtemp(dir=work), servers=url, profile="mineru2.5-pro")
            assert (result.pages, result.answers) == (TIMED_PAGES, 18 * TIMED_PAGES)

        def theirs() -> None:
            client = MinerUClient("http-client", server_url=url, max_concurrency=64, use_tqdm=False)
            pages = [page.render(200 / 72).to_pil() for pdf in pdfs.iterdir() for page in pypdfium2.PdfDocument(pdf)]
            assert list(map(len, client.batch_two_step_extract(pages))) == [17] * TIMED_PAGES

        our_time, their_time = cpu_seconds(ours, theirs, rounds=3)
    detail = f"{our_time / TIMED_PAGES * 1000:.0f} ms against {their_time / TIMED_PAGES * 1000:.0f} ms"
    yield Figure("CPU time a page, over mineru-vl-utils'", our_time / their_time, at_most=0.5, detail=detail)


def slots(work: Path) -> Iterator[Figure]:
    ways = {"by layout": ("mineru2.5-pro", 0.5, 32), "whole": ("lightonocr", 5, 96)}
    for way, (profile, delay_seconds, pdfs) in ways.items():
        with server(delay_seconds) as url:
            options = {"servers": url, "profile": profile, "concurrency": SLOTS}
            pages = ocr_train.parse(write_pdfs(work / way, pdfs), work / profile, **options).pages
            full = httpx.get(f"{url}/busy").json() / SLOTS
        yield Figure(f"Share of the slots that are full, {way}", full, 0.95, detail=f"{pages} pages, {delay_seconds} s")


def memory(work: Path) -> Iterator[Figure]:
    """Each page is a file of its own, since most is kept for each document."""
    program = "import sys, ocr_train; ocr_train.parse(sys.argv[1], sys.argv[2], servers=sys.argv[3], profile='default')"
    program += "; print(open('/proc/self/status').read())"
    Image.effect_noise((300, 400), 60).save(page := work / "page.png")
    peaks = []
    for count in (1_000, 10_000):
        (folder := work / str(count)).mkdir()
        for number in range(count):
            (folder / f"{number}.png").hardlink_to(page)
        with server(0.2) as url:
            status = subprocess.check_output([sys.executable, "-c", program, folder, f"{folder}-out", url], text=True)
        peaks.append(int(status.split("VmHWM:")[1].split()[0]) / 1024)
    detail = f"{peaks[1]:.0f} MiB against {peaks[0]:.0f} MiB"
    yield Figure("Peak memory at 10,000 pages, over 1,000", peaks[1] / peaks[0], at_most=1.1, detail=detail)


if __name__ == "__main__":
    report(cpu, slots, memory)
