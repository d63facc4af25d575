// Keeps the end of the conversation in view as it grows, unless the reader has scrolled away, is
// selecting text or has just unfolded something.

import { byId } from "./element.js";

const [scroller, column, toEnd] = ["scroller", "column", "to-end"].map(byId);
const NEAR_PX = 24;
let isFollowing = true;
let top = 0;

const distance = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;

function keepUp() {
  const selection = getSelection();
  if (!selection.isCollapsed && column.contains(selection.anchorNode)) isFollowing = false;
  if (isFollowing) scroller.scrollTop = scroller.scrollHeight;
  top = scroller.scrollTop;
  toEnd.hidden = distance() < NEAR_PX;
}

export function follow() {
  if (column.contains(getSelection().anchorNode)) getSelection().removeAllRanges();
  isFollowing = true;
  keepUp();
}

scroller.addEventListener("scroll", () => {
  // Text that shrinks moves the top too, but leaves the end in view.
  if (scroller.scrollTop < top && distance() > 1) isFollowing = false;
  if (scroller.scrollTop > top && distance() < NEAR_PX) isFollowing = true;
  top = scroller.scrollTop;
  toEnd.hidden = isFollowing || distance() < NEAR_PX;
});
column.addEventListener("click", ({ target }) => {
  if (target.closest("article:not(.live) summary, .system summary, .versions, #earlier, [aria-label=Edit]")) isFollowing = false;
}, { capture: true });
toEnd.onclick = () => {
  follow();
  scroller.focus();
};
const observer = new ResizeObserver(keepUp);
observer.observe(column);
observer.observe(scroller);
