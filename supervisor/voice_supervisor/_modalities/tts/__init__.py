"""The supervised TTS, which finishes a reply in another voice when one voice fails.

A *voice* is one TTS provider in the chain. A reply passes through these modules in order:

    model             The TTS that the session sees. It collects the reply's text as it arrives.
    synthesis         Runs each attempt that a race starts, from the first text not yet spoken.
    request_reader    Reads one request's audio, and reports it to the race.
    audio_gate        Holds that audio back until it passes the checks.
    speech_progress   Takes the leading attempt's audio, and tracks how much text it covers.
    playout           Sends audio to the session, as late as it can while it may be taken back.
    history_trimmer   Removes words that the caller never heard from the chat history.

Throughout the package, a *position* is an index into the reply's text.
"""
