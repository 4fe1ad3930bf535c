"""The wire between the tool and its providers, copied and decoded."""
