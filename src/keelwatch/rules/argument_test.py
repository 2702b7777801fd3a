from keelwatch.rules.argument_condition import UndecidableError as UndecidableError
from keelwatch.rules.argument_condition import argument as argument
