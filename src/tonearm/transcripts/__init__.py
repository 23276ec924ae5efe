"""Words with times, whichever model found them: transcripts, subtitles, and their recordings."""
