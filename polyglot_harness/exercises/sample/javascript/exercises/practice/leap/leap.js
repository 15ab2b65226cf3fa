export const isLeap = (year) => {
  throw new Error('Not written yet.');
};
