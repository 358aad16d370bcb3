"""Where a model's files are: in a folder of the user's, or in Hugging Face's cache."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from voice_supervisor.plugin_api.vendor import MisnamedProvider, UnavailableProvider

_LIBRARIES = {"piper": "piper", "whisper": "faster_whisper"}


def model_name(model: str, engine: str) -> str:
    """What follows the engine in `engine/name`."""
    given, _, name = model.partition("/")
    if given.lower() not in ("", engine):
        raise MisnamedProvider("write local/whisper for STT, or local/piper for TTS")
    return name


def require_extra(engine: str) -> None:
    if not all(map(find_spec, (_LIBRARIES[engine], "huggingface_hub", "filelock"))):
        raise UnavailableProvider(
            f"{engine} is not installed; run `pip install 'voice-supervisor[{engine}]'`"
        )


@dataclass(frozen=True)
class InFolder:
    folder: Path
    needed: tuple[str, ...]

    def find(self) -> Path:
        if missing := _missing(self.folder, self.needed):
            raise UnavailableProvider(f"{self.folder} has no {missing}; check the folder option")
        return self.folder

    fetch = find


@dataclass(frozen=True, kw_only=True)
class OnHub:
    engine: str
    name: str
    repository: str
    subfolder: str = ""
    needed: tuple[str, ...]
    optional: tuple[str, ...] = ()

    def find(self) -> Path:
        """Reads the cache's layout, since the client takes a while to import."""
        require_extra(self.engine)
        from huggingface_hub.constants import HF_HUB_CACHE

        cached = Path(HF_HUB_CACHE, "models--" + self.repository.replace("/", "--"))
        # Any revision will do: fetching a second voice may move `main` away from the first.
        folders = (snapshot / self.subfolder for snapshot in cached.glob("snapshots/*"))
        if whole := [folder for folder in folders if not _missing(folder, self.needed)]:
            return max(whole, key=lambda folder: folder.stat().st_mtime).absolute()
        raise UnavailableProvider(
            "the model has not been downloaded; run "
            f"`voice-supervisor download-files local/{self.engine}/{self.name}`"
        )

    def fetch(self) -> Path:
        require_extra(self.engine)
        from huggingface_hub import snapshot_download

        patterns = [Path(self.subfolder, n).as_posix() for n in (*self.needed, *self.optional)]
        try:
            snapshot = snapshot_download(self.repository, allow_patterns=patterns)
        except Exception as error:
            *_, cause = (link for link in (error, error.__cause__) if link)
            reason = str(cause).strip().partition("\n")[0] or type(cause).__name__
            raise UnavailableProvider(
                f"cannot download {self.repository} from Hugging Face: {reason}"
            ) from error
        folder = Path(snapshot, self.subfolder)
        if missing := _missing(folder, self.needed):
            raise UnavailableProvider(
                f"{self.repository} has no {missing}; name a model that is made for "
                + _LIBRARIES[self.engine]
            )
        return folder


def _missing(folder: Path, patterns: tuple[str, ...]) -> str | None:
    return next((p for p in patterns if not any(f.is_file() for f in folder.glob(p))), None)


def user_folder(text: str) -> Path:
    folder = Path(text).expanduser().absolute()
    if not folder.is_dir():
        raise UnavailableProvider(f"{folder} is not a folder; check the folder option")
    return folder
