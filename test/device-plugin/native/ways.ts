/** The ways to device memory that probe/memory.c knows. Each takes exactly a multiple of 160 MiB. */
export const WAYS = [
  ...['plain', 'managed', 'pitched', 'array', 'array-3d', 'mipmap', 'physical'],
  ...['async', 'async-freed-plainly', 'plain-freed-async', 'pool', 'destroyed-pool'],
  ...['captured', 'alloc-node', 'uploaded-node', 'child-graph', 'destroyed-graph', 'relaunched-graph'],
];

/** The same by the functions from before CUDA 3.2, which a real driver serves only in a context of their age. */
export const OLD_WAYS = ['old-plain', 'old-pitched', 'old-array', 'old-array-3d'];

/** The routes to the driver's functions that probe/route.c knows, without and with the `_ptsz` variants. */
export const ROUTES = ['link', 'dlsym', 'cuGetProcAddress', 'cuGetProcAddress_v2'].flatMap((route) => [
  route,
  `${route} ptsz`,
]);
