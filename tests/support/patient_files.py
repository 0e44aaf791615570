"""A table of patients, and a list of some of them, as CSV."""


def patients(words=("no", "no", "yes"), spell="P{:03}".format):
    rows = (f"{spell(n)},{20 + n % 50},{words[n % len(words)]}\n" for n in range(120))
    return "patient_id,age,opted_out\n" + "".join(rows)


def listed(heading, spell="P{:03}".format, numbers=range(20)):
    return f"{heading}\n" + "".join(f"{spell(n)}\n" for n in numbers)
