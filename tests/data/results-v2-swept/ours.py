def seed_if_odd(run):
    return run.seed if run.seed % 2 else float("nan")


def times(run):
    return run.times
