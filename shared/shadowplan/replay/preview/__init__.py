"""What would other files or provider versions do? Live providers are asked, and change nothing.

Each stack is planned twice: the *candidate* with what is on trial, and the *control* as it is. A
finding is what the candidate shows and the control does not.

`estate.py` goes through many stacks, and `stack.py` previews one. That is the unit of work: its
task and its result are the plain data of `model.py`, so any process can do it.
"""
