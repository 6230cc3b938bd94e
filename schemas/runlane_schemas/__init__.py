"""Wire models: what is sent to Runlane and what comes back."""
