"""Reading what people bring: sheets, their columns, scenarios, and the files of other tools."""
