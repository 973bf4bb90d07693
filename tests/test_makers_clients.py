"""`ocr-train parse` and the makers' own clients, against one scripted server."""

import base64
import json
from collections import Counter
from hashlib import sha256
from io import BytesIO

import pytest
from PIL import Image

import ocr_train

LAYOUT = [
    ("050 020 950 045", "header", "up"),
    ("100 060 900 110", "doc_title", "up"),
    ("101 123 487 391", "text", "up"),
    ("102 124 487 391", "text", "up"),  # a repeat
    ("200 200 260 215", "inline_formula", "up"),
    ("513 123 899 391", "text", "up<|txt_contd_tgt|>"),
    ("900 400 100 403", "text", "up"),  # swapped corners, and longer than 50 to 1
    ("100 420 108 428", "formula_number", "up"),  # under 28 pixels
    ("100 440 500 600", "table", "right"),
    ("120 460 300 500", "text", "up"),  # in the table
    ("520 440 900 600", "image", "up"),
    ("540 570 880 595", "image_caption", "up"),  # in the picture
    ("520 605 900 620", "image_caption", "up"),
    ("100 630 900 700", "equation", "up"),
    ("100 710 900 800", "list", "up"),
    ("100 710 900 750", "list_item", "down"),
    ("010 100 040 900", "aside_text", "left"),
    ("100 810 400 900", "unknown", "up"),
    ("500 810 900 900", "chart", "up"),
    ("500 910 900 950", "banner", "up"),
]
SAMPLING = {
    "temperature": 0,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "repetition_penalty": 1,
    "max_tokens": None,
}


def layout_line(box, kind, turn):
    direction, mark, _ = turn.partition("<|txt_contd_tgt|>")
    return f"<|box_start|>{box}<|box_end|><|ref_start|>{kind}<|ref_end|><|rotate_{direction}|>{mark}"


def with_pixels_hashed(part):
    if "text" in part:
        return part["text"]
    image = Image.open(BytesIO(base64.b64decode(part["image_url"]["url"].partition(",")[2]))).convert("RGB")
    return f"{image.width}x{image.height} {sha256(image.tobytes()).hexdigest()[:16]}"


@pytest.mark.parametrize("size", [(1240, 1754), (1001, 707)])
def test_two_stage_requests_and_regions_equal_minerus(serve, tmp_path, size):
    mineru = pytest.importorskip("mineru_vl_utils", reason="`nox -s makers` installs it")
    requests = []

    def answer(request):
        system, user = request["messages"]
        image, prompt = map(with_pixels_hashed, user["content"])
        said = (
            "".join(part["text"] for part in system["content"])
            if isinstance(system["content"], list)
            else system["content"]
        )
        sampling = [request.get(key, default) for key, default in SAMPLING.items()]
        more = request["vllm_xargs"]["no_repeat_ngram_size"], request["skip_special_tokens"]
        requests.append((said, image, prompt, *sampling, *more))
        texts = {"\nLayout Detection:": "\n".join(layout_line(*one) for one in LAYOUT)}
        texts |= {
            "\nTable Recognition:": f"<fcel>{image}<lcel><nl><fcel>a<ecel><nl>",
            "\nFormula Recognition:": r"\[x^{2}\]",
        }
        return 200, {"choices": [{"message": {"content": texts.get(prompt, image)}, "finish_reason": "stop"}]}

    url, page = serve(answer), Image.merge("RGB", [Image.effect_noise(size, 60) for _ in "rgb"])
    page.save(tmp_path / "page.png")
    blocks = mineru.MinerUClient("http-client", server_url=url, use_tqdm=False).two_step_extract(page)
    theirs = Counter(requests)
    requests.clear()

    result = ocr_train.parse(tmp_path / "page.png", tmp_path, servers=url, profile="mineru2.5-pro")

    assert Counter(requests) == theirs
    assert len(requests) == 12
    assert "'banner' is not read" in result.failed_pages[0].reason
    regions = json.loads((tmp_path / "page.pages.jsonl").read_text().splitlines()[1])["regions"]
    for ours, block in zip(regions, blocks, strict=True):
        assert ours["category"] == block.type.removeprefix("doc_")
        assert ours["box"] == [share * side for share, side in zip(block.bbox, size * 2, strict=True)]
        assert (ours["rotation"], ours["continues"]) == (block.angle, block.get("merge_prev", False))
        assert (f"\\[\n{ours['text']}\n\\]" if block.type == "equation" else ours["text"]) == block.content
