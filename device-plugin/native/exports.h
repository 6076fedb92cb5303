/* This library's own table of dynamic symbols. */
#ifndef EXPORTS_H
#define EXPORTS_H

/* Makes the loader pass over `name`, which must be one of the exports. Call it from a constructor. */
void withdraw_export(const char *name);

#endif
