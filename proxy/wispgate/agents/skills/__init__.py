"""Skills: instructions in Markdown, the operator's from files and each user's from the store.

Start at `skill_set.py`. `library.py` keeps the files loaded, and `binding.py` ties skills' tools to handlers.
"""
