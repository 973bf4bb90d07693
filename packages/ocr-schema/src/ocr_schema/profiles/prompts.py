"""A profile's prompts, which are sandboxed Jinja templates."""

from functools import cache

from jinja2 import StrictUndefined, Template
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ocr_schema.errors import ConfigError
from ocr_schema.profiles.profile import Profile
from ocr_schema.tasks import Task

IMAGE_PLACEHOLDER = "<image>"
_QUESTION_TEMPLATE = (
    "{% if image_placeholder %}{{ image_placeholder }}\n{% endif %}{{ question }}"
    "{% if boxed and 'boxed' not in question %}\nPut the final answer in \\boxed{}.{% endif %}"
)


def prompt_template(profile: Profile, task: Task) -> str:
    """Return the task's template, having tried it."""
    if task != "question":
        template = profile.task.get(task, profile.task.get("default", ""))
        render_prompt(template, task)
        return template
    template = profile.task.get(task, _QUESTION_TEMPLATE)
    for has_image in (True, False):
        prompts = {render_prompt(template, task, question, has_image=has_image) for question in ("a", "b")}
        if len(prompts) == 1:
            raise ConfigError("the question prompt leaves the question out. Put {{ question }} in it.")
    return template


def render_prompt(template: str, task: Task, question: str = "", *, has_image: bool = True, boxed: bool = False) -> str:
    placeholder = IMAGE_PLACEHOLDER if has_image else ""
    try:
        prompt = _compiled(template).render(image_placeholder=placeholder, task=task, question=question, boxed=boxed)
    except Exception as error:  # noqa: BLE001 (a user's template can raise anything)
        raise ConfigError(f"the {task} prompt cannot be rendered: {error}. Correct its template.") from None
    if prompt.count(IMAGE_PLACEHOLDER) != has_image:
        raise ConfigError(
            f"the {task} prompt is {prompt[:200]!r}. Put {{{{ image_placeholder }}}} in it exactly once, "
            f"and no other {IMAGE_PLACEHOLDER}."
        )
    return prompt


@cache
def _compiled(template: str) -> Template:
    return ImmutableSandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True).from_string(template)
