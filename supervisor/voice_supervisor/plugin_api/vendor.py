"""For a vendor's profile, and for a plugin of one's own."""

from voice_supervisor._base.audio import resample
from voice_supervisor._base.log import log
from voice_supervisor._base.private_folder import private_folder
from voice_supervisor._base.records import Modality
from voice_supervisor._base.secrets import causes
from voice_supervisor._config.environment import lookup
from voice_supervisor._livekit.classes import is_a
from voice_supervisor._providers.building import (
    MisnamedProvider,
    UnavailableProvider,
    download_named,
)
from voice_supervisor._providers.diagnosis import NoOutput
from voice_supervisor._providers.misreadings import Misread, is_proofreading
from voice_supervisor._providers.profile import LastResort, Vendor
from voice_supervisor._providers.repeatable import names_servers_tools
from voice_supervisor._providers.reply_reader import ReplyReader
from voice_supervisor._providers.sharing import intercept, is_supervised
from voice_supervisor_policies.failures import Failure, Kind, classify, is_about_the_call

__all__ = [
    "Failure",
    "Kind",
    "LastResort",
    "MisnamedProvider",
    "Misread",
    "Modality",
    "NoOutput",
    "ReplyReader",
    "UnavailableProvider",
    "Vendor",
    "causes",
    "classify",
    "download_named",
    "intercept",
    "is_a",
    "is_about_the_call",
    "is_proofreading",
    "is_supervised",
    "log",
    "lookup",
    "names_servers_tools",
    "private_folder",
    "resample",
]
