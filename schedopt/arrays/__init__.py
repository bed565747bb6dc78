"""Opens and creates arrays in files, with their named axes and their metadata.

`formats` is the way in, and chooses the file that reads or writes each format. All of them give a `FileArray`.
`metadata` says what the numbers mean, and `carrying` says what of that still holds for a result.
"""
