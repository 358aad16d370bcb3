"""The HTML report of the demo or a drill, with a timeline and an audio player for each call."""
