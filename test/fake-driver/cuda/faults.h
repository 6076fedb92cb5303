/* Calls that a test has made to fail. */
#ifndef FAULTS_H
#define FAULTS_H

/* The error that a function of this name is to give, or SUCCESS. Only some functions ask. */
__attribute__((visibility("hidden"))) int fault_in(const char *function);

#endif
