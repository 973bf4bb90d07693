"""Go on from examples/fraktur.py with GRPO, and compare the model before and after on unseen books.

    python examples/fraktur_grpo.py [--output DIR] [--steps N] [--device cuda]

It prints the change, whatever that is. Run it again with the same arguments, and it goes on where it stopped.
"""

import argparse
import json
import sys

from fraktur import TUNED, add_options, build_view, compare, evaluate, held_out_lines, shell_in, text_of

REWARDED = "models/fraktur-grpo"
GRPO = {
    "model_path": TUNED,
    "train_files": "data/views/lines_rlvr/train",
    "use_validation": False,
    "ckpts_dir": "runs/fraktur-grpo",
    "export_dir": REWARDED,
    "recipe": "ocr",
    "devices_per_node": 1,
    "freeze_vision_tower": True,
    "batch_size": 4,
    "group_size": 8,
    "temperature": 0.7,
    "drop_flat_groups": False,
    "max_prompt_tokens": 512,
    "max_answer_tokens": 64,
    "learning_rate": 5e-6,
    "schedule": "cosine",
    "warmup_ratio": 0.1,
    "save_every_steps": 20,
    "max_checkpoints": 1,
    "loggers": ["console"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_options(parser)
    parser.add_argument("--steps", type=int, default=40, help="of 32 answers each")
    parser.add_argument("--limit", type=int, help="read only this many of the test lines")
    options = parser.parse_args()
    if not (options.output / TUNED).is_dir():
        sys.exit(f"{options.output} holds no fine-tuned model. Run examples/fraktur.py first, with the same --output.")
    shell = shell_in(options.output)

    build_view(shell, "lines_rlvr", extends="lines.view.yaml", stage="rlvr")
    (shell.folder / "grpo.yaml").write_text(json.dumps(GRPO | {"steps": options.steps}, indent=1))
    shell.run(f"ocr-train grpo --config grpo.yaml --device {options.device}")

    asking = f"--device {options.device} --batch-size 12 --max-new-tokens 96"
    readers = {
        name: text_of(evaluate(shell, folder, model, "lines", options.limit, asking))
        for name, folder, model in (("Fine-tuned", "before-grpo", TUNED), ("After GRPO", "after-grpo", REWARDED))
    }
    result = compare(held_out_lines(shell), readers, "After GRPO", "Fine-tuned")
    (shell.folder / "results-grpo.json").write_text(json.dumps(result, indent=1))


if __name__ == "__main__":
    main()
