"""From a decoded sample to what the matchers of its modality ask for."""

from fusion.frontends.base import FACE, VOICE, FrontEnd
from fusion.frontends.face import FaceFrontEnd
from fusion.frontends.speech import SpeechFrontEnd


def front_end_for(modality: str) -> FrontEnd:
    return {VOICE: SpeechFrontEnd, FACE: FaceFrontEnd}.get(modality, FrontEnd)()
