"""The functions of the `harken` module, which share one `Harken`."""

from harken.assistant.engine import Harken

_default = Harken()
ask = _default.ask
ask_batch = _default.ask_batch
audio_score = _default.audio_score
caption = _default.caption
chat = _default.chat
describe = _default.describe
export_clips = _default.export_clips
delete_enrolled = _default.delete_enrolled
enroll = _default.enroll
find = _default.find
list_enrolled = _default.list_enrolled
index = _default.index
listen = _default.listen
remove_from_cache = _default.remove_from_cache
