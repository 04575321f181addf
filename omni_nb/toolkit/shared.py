

class Shared:
    def describe(self):
        return ""

    def equip(self, r):
        return r

    def copy(self):
        return self
