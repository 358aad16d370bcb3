"""Notices: short recordings, such as "One moment, please", that play even when every TTS is down.

`NoticeClips` loads the recordings, `NoticeScheduler` chooses the moment for each, and
`NoticeOutput` plays it between the agent's own words. `ringback` plays a ringing tone through the
same output.
"""
