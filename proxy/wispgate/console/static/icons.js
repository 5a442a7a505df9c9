import { svg } from "./dom.js";

const PATHS = {
  approvals: "M3 11l2.2-6.5h9.6L17 11v4.5H3zM3 11h4l1 2h4l1-2h4",
  runs: "M5 3v9a3 3 0 0 0 3 3h2M5 7.5h5M13 7.5h4M13 15h4",
  audit: "M10 2.5l6 2.2v5c0 3.6-2.4 6.3-6 7.8-3.6-1.5-6-4.2-6-7.8v-5zM7.5 10l1.8 1.8 3.2-3.6",
  keys: "M9.3 10.7a3.5 3.5 0 1 0-5 5 3.5 3.5 0 0 0 5-5L16 4M13.5 6.5l2.5 2.5",
  usage: "M4.5 16.5v-5M10 16.5v-13M15.5 16.5v-8.5",
  tools: "M10 2.5l6.5 3.7v7.6L10 17.5l-6.5-3.7V6.2zM3.5 6.2L10 10l6.5-3.8M10 10v7.5",
  playground: "M3.5 4h13v9.5H9L5.5 16.5v-3h-2zM7 7.5h6M7 10h3.5",
};

export const icon = (name) =>
  svg("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
