"""twinrun beside its peers. `./dev bench [NAME...]` runs these."""
