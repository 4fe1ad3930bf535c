"""Operations that lay the journal out for people to read, a page at a time.

Their answers are always masked, whatever the caller's rights. The console shows them.
"""
