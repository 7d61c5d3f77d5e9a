"""The packaged configs. `--config NAME` finds `NAME.yaml` here."""
