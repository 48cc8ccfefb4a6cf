// Asks the proxy for the inspector's data.

import { readAddress } from "./address.js";

export const token = readAddress("token");

export class Refusal extends Error {
  /**
   * @param {string} message
   * @param {number} status
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {number} endedCount From the update before.
 * @returns {Promise<FeedUpdate>}
 */
export async function fetchUpdate(endedCount) {
  const response = await get(`feed?since=${endedCount}`);
  const event = await response.text();
  return JSON.parse(event.slice("data:".length));
}

/**
 * @param {number} number
 * @returns {Promise<Comparison>}
 */
export async function fetchComparison(number) {
  const response = await get(`requests/${number}`);
  return response.json();
}

/** @param {number} number */
export async function fetchRecording(number) {
  const response = await get(`requests/${number}/recording`);
  return response.blob();
}

/** @param {string} path */
async function get(path) {
  const headers = { "x-ssefix-token": encodeURIComponent(token) };
  const response = await fetch(`inspector/${path}`, { headers });
  if (response.ok) {
    return response;
  }
  const body = await response.json().catch(() => null);
  throw new Refusal(body?.error?.message ?? `status ${response.status}`, response.status);
}
