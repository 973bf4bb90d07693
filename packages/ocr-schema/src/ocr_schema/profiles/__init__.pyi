from .loading import MODEL_FAMILIES as MODEL_FAMILIES
from .profile import MEDIA_TOKENS as MEDIA_TOKENS
from .profile import PROFILES_FILE as PROFILES_FILE
from .profile import Penalties as Penalties
from .profile import StoredProfiles as StoredProfiles
from .prompts import IMAGE_PLACEHOLDER as IMAGE_PLACEHOLDER
from .prompts import prompt_template as prompt_template
from .prompts import render_prompt as render_prompt
