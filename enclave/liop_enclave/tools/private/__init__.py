"""Private tools: differential privacy that holds whatever the analyst sends.

    arrangement     puts each person's rows together, in terms that depend on no other person
    compiled_steps  lets the analyst's steps see one person, and keep nothing
    paired_steps    does the same for two rows at once, where a plan runs by row
    bounding        limits what that person adds to the totals
    release         chooses the limit privately, and adds the noise
    deadline        makes all of it take a time that follows from public sizes

docs/privacy.md joins these into one argument.
"""
