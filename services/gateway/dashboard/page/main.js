// The page's entry. Each of these modules attaches itself to its part of index.html.

import "./composer.js";
import "./list.js";
import { watch } from "./monitor.js";
import "./transcript.js";
import "./transfer.js";

watch();
