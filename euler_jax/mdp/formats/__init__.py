"""Models as people hold them: arrays, tables, archives and Gymnasium environments."""
