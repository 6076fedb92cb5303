// Each takes the arguments after its name, and gives the exit status. main.c describes them.
#pragma once

#define BAD_USAGE 2

int run_linker(char **arguments);
int run_driver_limit(char **arguments);
