"""Piper and eSpeak NG, and what they are given to say."""

import io
import subprocess

from voice_supervisor._base.audio import decode
from voice_supervisor_plugins.vendors import local
from voice_supervisor_plugins.vendors.local import _child, _piper

RATE = 22050
PIPER = ("en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high")
ESPEAK = ("es", "de", "ru", "ko")
LENGTH_SCALES = (0.5, 1, 2)

# Each is one request. The first two teach the voice's rate, so the rest meet the closer bounds.
TEXTS = {
    "en": (
        "Thank you for calling, and how can I help you today?",
        "I have moved your appointment to Tuesday morning.",
        "Yes.",
        "Oh!",
        "Unfortunately.",
        "It is as it is, and so am I.",
        "Well... hmm, let me see; no, wait.",
        "Your code is 4 0 7 7 1 9.",
        "The reference is 7777977797.",
        "That comes to $1,977.77 with 17.5% tax.",
        "1000000 or 2000000 or 3000000?",
        "We are at 1742 NW 77th St, Apt 12B, Seattle WA 98117.",
        "Write to j.w.smith77@example.com or see www.example.org/faq.",
    ),
    "es": (
        "Gracias por llamar, ¿en qué puedo ayudarle hoy?",
        "He cambiado su cita al martes por la mañana.",
        "Sí.",
        "Desafortunadamente.",
        "Su código es 4 0 7 7 1 9.",
        "Son 4.444,44 € con el 21% de IVA.",
        "Estamos en C/ Alcalá 474, 4.º B, 28027 Madrid.",
    ),
    "de": (
        "Vielen Dank für Ihren Anruf, wie kann ich helfen?",
        "Ich habe Ihren Termin auf Dienstag verschoben.",
        "Ja.",
        "Kraftfahrzeughaftpflichtversicherung.",
        "Ihre Nummer ist 7777977797.",
        "Wir sind in der Goethestraße 177b, 80337 München.",
    ),
    "ru": (
        "Спасибо за звонок, чем я могу вам помочь сегодня?",
        "Ваша запись перенесена на утро вторника.",
        "Да.",
        "Ваш код 4 0 7 7 1 9.",
        "Наш адрес: Тверская 147, квартира 499, Москва 125009.",
    ),
    "ko": (
        "전화해 주셔서 감사합니다, 무엇을 도와드릴까요?",
        "예약을 화요일 오전으로 변경했습니다.",
        "네.",
        "인증 번호는 4 0 7 7 1 9 입니다.",
        "주소는 서울시 중구 세종대로 110, 7층입니다.",
    ),
}


def recordings(voice, length_scale):
    """The 16-bit audio of each text in the voice's language."""
    if voice in PIPER:
        say = _load_piper(voice, length_scale)
        return {text: say(text.encode()) for text in TEXTS["en"]}
    return {text: _espeak(voice, length_scale, text) for text in TEXTS[voice]}


def _load_piper(voice, length_scale):
    files = _piper.files_for(f"piper/{voice}", None)
    local.download("tts", f"piper/{voice}", {})
    path = files.find() / files.needed[0]
    return _child.load_piper(path=str(path), threads=1, speaker=None, speed=1 / length_scale)


def _espeak(voice, length_scale, text):
    command = ["espeak-ng", "--stdout", "-v", voice, "-s", str(round(175 / length_scale)), text]
    wav = subprocess.run(command, check=True, capture_output=True).stdout
    return decode(io.BytesIO(wav), RATE).tobytes()
