return append_all(input.appends)
