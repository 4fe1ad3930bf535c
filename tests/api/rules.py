def quote_the_input(diff):
    """A careless rule, whose refusal would show a secret in a finding unless that is masked."""
    raise ValueError(f"{diff.get('input.url')} is not allowed")
