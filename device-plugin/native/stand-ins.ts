export type StandInNames = Readonly<Record<'stem' | 'soname' | 'standIn' | 'real', string>>;

function namesOf(library: string): StandInNames {
  const stem = `${library}.so`;
  return { stem, soname: `${stem}.1`, standIn: `${library}.stand-in.so`, real: `${library}.real.so` };
}

export const LIBCUDA = namesOf('libcuda');

/** The driver's libraries that a container with a share gets a stand-in for, and the names of both there. */
export const STAND_INS = [LIBCUDA, namesOf('libnvidia-ml')] as const;

/**
 * Where a container has the stand-ins and the real ones. It is off the loader's path, or `ldconfig` would point
 * their common soname at one of them.
 */
export const REAL_FOLDER = '/usr/lib/kube-ration/real';

/** Where the linker hook puts links to an image's cuda-compat. The stand-in prefers what is there. */
export const COMPAT_FOLDER = `${REAL_FOLDER}/compat`;
